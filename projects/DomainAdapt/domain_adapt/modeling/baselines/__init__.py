"""What the I³Net and DUNIT papers compare with.

adversarial  DANN (Ganin et al., 2016) and SWDA (Saito et al., 2019); I³Net uses their parts
bsr_wst      background score regularisation and weak self-training (Kim et al., ICCV 2019)
htcn         HTCN (Chen et al., 2020)
daf          Domain Adaptive Faster R-CNN (Chen et al., 2018)
darl         Diversify and Match (Kim et al., CVPR 2019)
daod         style consistency (Rodriguez and Mikolajczyk, 2019)
"""

from . import adversarial, bsr_wst, daf, daod, darl, htcn  # noqa: F401
