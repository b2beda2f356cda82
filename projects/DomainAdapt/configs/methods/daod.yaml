# Style consistency (Rodriguez and Mikolajczyk, 2019), which the DUNIT paper calls DAOD.
_BASE_: dt-pl.yaml
ADAPT:
  TERMS: [StyleConsistency]
  TRANSLATOR: MUNITTranslator
  TRANSLATED_SHARE: 0.0  # the term reads the translations
  TEACHER: {NEGATIVES: false}
