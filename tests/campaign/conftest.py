def pytest_addoption(parser):
    parser.addoption("--seconds", type=int, default=30)
    parser.addoption("--seed", type=int, default=1)
