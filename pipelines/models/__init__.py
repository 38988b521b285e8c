"""Networks and pretrained backbones. Attribute names are tensor keys of saved models."""
