# The I³Net paper's setting. Its figure is the voc07 AP50.
_BASE_: ../ssd300/i3net.yaml
DATASETS:
  PAIR: voc_to_clipart
  SKIP_BAD_IMAGES: true  # one image is not of the size that its XML states
