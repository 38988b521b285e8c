"""The components of format 1, and the class names under which it stores them."""

from .building_network import EdgeDetector
from .prior import LayoutAdapter, LayoutPrior
from .refiner import TextureRefiner

LEGACY_FILL_COMPONENTS = {"layout": (LayoutPrior,), "finisher": (TextureRefiner,), "adapter": (LayoutAdapter,)}
LEGACY_BUILDING_COMPONENTS = LEGACY_FILL_COMPONENTS | {"edge_detector": (EdgeDetector,)}
FORMAT_1_CLASS_NAMES = {
    "ContextNetwork": "DamageSurvey",
    "DegradationNetwork": "WearNetwork",
    "DinoFeatureExtractor": "PatchFeatures",
    "TextureRefiner": "Finisher",
}
