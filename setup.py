from pathlib import Path

from setuptools import find_packages, setup

SOURCE = "projects/DomainAdapt"

setup(
    name="domain-adapt",
    version="0.1.0",
    description="Adapt an object detector to a new kind of image, with no new labels.",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    package_dir={"": SOURCE},
    packages=find_packages(SOURCE),
    package_data={"domain_adapt": ["configs/**/*.yaml", "workflows/templates/*"]},
    # Nothing here depends on PyTorch or OpenCV: domain_adapt/requirements.py says why, and checks
    # for those that do. Detectron2 brings fvcore and iopath, at the versions that it pins.
    install_requires=[
        "filelock",
        "huggingface_hub",
        "imagecodecs",
        "jinja2",
        "lightning-utilities",  # for torchmetrics
        "numpy",
        "onnx",
        "pillow>=11",
        "pillow-avif-plugin",
        "pillow-heif",
        "pyyaml",
        "safetensors",  # for timm
        "scipy",
        "tabulate",
        "tensorboard",
        "tifffile",
        "tqdm",
        "transformers>=5",
    ],
    entry_points={"console_scripts": ["domainadapt = domain_adapt.cli:main"]},
)
