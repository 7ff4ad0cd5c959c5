def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes over 5 s, so `./run quick` leaves it out")
