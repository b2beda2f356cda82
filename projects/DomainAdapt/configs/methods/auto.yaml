# Self-training, from labellers that have shown on the source that they can label: a pretrained
# detector, or the run's own. Where that is inconsistent on the target, one round's budget trains
# another. The result is chosen without target labels.
_BASE_: self-training.yaml
ADAPT:
  PRETRAINED: facebook/detr-resnet-50
  GUARD: {HELD_OUT: 64}
  LABELLER: {CONFIG: Labeller-DINOv2.yaml}
  SELECT: true
