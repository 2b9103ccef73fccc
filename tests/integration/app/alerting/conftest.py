from tests.support.alerting import encode, warehouse, webhook_server  # noqa: F401
