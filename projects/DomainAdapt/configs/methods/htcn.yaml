# HTCN (Chen et al., 2020). CycleGAN's translations lie between the domains.
_BASE_: cyclegan.yaml
ADAPT:
  TERMS: [HTCN]
  IMAGE: {FOCAL_GAMMA: 5.0, SOURCE_WEIGHT: 0.5, TARGET_WEIGHT: 0.5}
