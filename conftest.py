import os

pytest_plugins = ["pytester"]


def pytest_configure(config):
    # Were a replay ever to ask DefaultAzureCredential for a real token, it must not probe a metadata address.
    if config.getoption("harness_record") == "none":
        os.environ["AZURE_TOKEN_CREDENTIALS"] = "EnvironmentCredential"
