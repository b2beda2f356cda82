# The one list of what development needs. `make env` installs it into .venv/;
# `conda env create -f environment.yml` gives the same environment.
name: domain-adapt
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - detectron2=0.6
  - pytorch>=2.10
  - torchvision
  - timm
  - torchmetrics
  - transformers>=5
  - fvcore
  - iopath
  - py-opencv * headless*
  - pycocotools
  - pillow>=11
  - tifffile
  - scipy
  - tqdm
  - jinja2
  - filelock
  - tensorboard
  - onnx
  - onnxruntime
  - ruff
  - mypy
  - psutil
  - pytest
  - pytest-xdist
  - setuptools
  - pip
  - pip:
      - lpips
      - imagecodecs  # the wheel brings its codecs, and so pins no library of OpenCV's
      - pillow-avif-plugin  # conda-forge's Pillow has no AVIF codec
      - pillow-heif<1.9  # later ones need Pillow 13
