# The baseline for translators: half of the source takes the colours of target images.
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: []
  TRANSLATOR: ColorMatching
  TRANSLATED_SOURCE: true
  TRANSLATED_SHARE: 0.5
