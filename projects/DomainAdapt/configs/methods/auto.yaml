# Self-training. Where the detector is unsteady on the target, the first round's budget goes to a
# labeller. The detector that is kept is chosen without labels.
_BASE_: self-training.yaml
ADAPT:
  LABELLER: {CONFIG: Labeller-DINOv2.yaml}
  SELECT: true
