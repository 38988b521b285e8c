"""Tensor-level code: the three diffusers pipelines, their engine and their networks. Imported as `intonaco.pipelines`.

`intonaco export` concatenates these modules into single files. They therefore use only top-level
`from .module import name` imports of each other, and no two of them define the same top-level name.
"""
