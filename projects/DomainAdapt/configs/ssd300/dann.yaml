# DANN (Ganin et al., 2016): one image-level discriminator.
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [ImageAdversarial]
  IMAGE: {TARGET_WEIGHT: 0.05}
