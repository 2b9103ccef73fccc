from tests.support.alerting import webhook_server  # noqa: F401
from tests.support.publishing import (  # noqa: F401
    malicious_text,
    publish,
    published_workspace,
    query_release,
    use_published_workspace,
)
