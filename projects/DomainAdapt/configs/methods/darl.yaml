# Diversify and Match (Kim et al., 2019), which the DUNIT paper calls DARL.
_BASE_: dunit.yaml
ADAPT:
  TERMS: [MultiDomainAdversarial]
  TRANSLATOR: DomainShifters
  TRANSLATED_SHARE: 0.0  # the term reads the translations
