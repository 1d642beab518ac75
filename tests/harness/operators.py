from tests.money.operators import *  # noqa: F403
