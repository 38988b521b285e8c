"""The requirements of exports. Their floors are below the package's: ZeroGPU has Python 3.12 and torch up to 2.13."""

SERVING_REQUIREMENTS = [
    "accelerate>=1.10",
    "diffusers>=0.44",
    "filelock>=4.7",
    "huggingface_hub>=2.9",
    "imagecodecs>=2027.1",
    "jinja2>=3.1",
    "numpy>=2",
    "opencv-python-headless>=4.10",
    "pillow>=12",
    "psd-tools>=1.30",
    "pydantic>=2.11",
    "pyvips[binary]>=3.2",
    "rasterio>=1.5",
    "safetensors>=0.8",
    "scipy>=1.13",
    "shapely>=2.1",
    "starlette>=1.11",
    "tifffile>=2025.5",
    "torch>=2.8",
    "tqdm>=4.66",
]
SPACE_REQUIREMENTS = ["gradio>=6.34,<7", "scikit-image>=0.26", "spaces>=0.53"]
ENDPOINT_REQUIREMENTS = ["uvicorn>=0.40"]


def format_requirements(additional: list[str]) -> str:
    return "\n".join(sorted(SERVING_REQUIREMENTS + additional)) + "\n"
