from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families


def scrape(client):
    """Every key's metrics, of a service in this process or in one of its own."""
    if hasattr(client, "registry"):
        client.get("/health")  # a request is counted just after its reply has gone
        return generate_latest(client.registry).decode()
    return client.get(client.metrics_url).text


def counted(client, name, **labels):
    """The sum of a running service's series of that name that carry those labels."""
    families = text_string_to_metric_families(scrape(client))
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
