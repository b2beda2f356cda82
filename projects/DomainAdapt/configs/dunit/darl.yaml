# Table 5's DARL: Diversify and Match (Kim et al., 2019).
_BASE_: dunit.yaml
ADAPT:
  TERMS: [MultiDomainAdversarial]
  TRANSLATOR: DomainShifters
  TRANSLATED_SHARE: 0.0  # the term reads the translations
