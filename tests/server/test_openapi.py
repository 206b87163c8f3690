import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode


@pytest.mark.slow
@pytest.mark.parametrize("mode", GenerationMode)
def test_no_request_that_the_description_suggests_crashes_the_service(client, mode):
    schema = schemathesis.openapi.from_url(f"{client.base_url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) >= 10
    for operation in operations:
        if operation.body or mode is GenerationMode.POSITIVE:

            @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
            @given(operation.as_strategy(generation_mode=mode))
            def never_500(case):
                assert case.call(timeout=120).status_code != 500

            never_500()
