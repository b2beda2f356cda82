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
    # Detectron2 is not on PyPI, so the package checks for it on import. It brings fvcore and
    # iopath, at the versions that it pins.
    install_requires=[
        "filelock",
        "imagecodecs",
        "jinja2",
        "lpips",
        "numpy",
        "onnx",
        "opencv-python-headless",
        "pillow>=11",
        "pillow-avif-plugin",
        "pillow-heif",
        "pyyaml",
        "scipy",
        "tabulate",
        "tensorboard",
        "tifffile",
        "timm>=1.0",
        "torch>=2.10",
        "torchmetrics",
        "torchvision",
        "tqdm",
    ],
    entry_points={"console_scripts": ["domainadapt = domain_adapt.cli:main"]},
)
