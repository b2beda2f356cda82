# Self-training, once the detector has shown on held-out source images that it can label. Where it
# is inconsistent on the target, one round's budget trains a labeller. The result is chosen without
# target labels.
_BASE_: self-training.yaml
ADAPT:
  GUARD: {HELD_OUT: 64}
  LABELLER: {CONFIG: Labeller-DINOv2.yaml}
  SELECT: true
