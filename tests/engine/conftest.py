from tests.support.steady import steady_loop  # noqa: F401
