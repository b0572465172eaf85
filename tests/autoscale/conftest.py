from tests.support.mcm import mcm, mcm_kinds  # noqa: F401
