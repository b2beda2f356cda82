"""DANN (Ganin et al., 2016) and SWDA (Saito et al., 2019), whose discriminators I³Net also uses."""

from . import adversarial  # noqa: F401
