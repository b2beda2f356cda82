"""I³Net (Chen et al., 2021). With the supervised loss, its terms sum to Eq. 14.

dcbr  section 3.1, Eqs. 1 to 5: reweighting the image-level discriminator
copm  section 3.2, Eqs. 6 to 8: matching object patterns, beside the pixel-level discriminator
rjca  section 3.3, Eqs. 9 to 13: aligning class prototypes
"""

from . import copm, dcbr, rjca  # noqa: F401
