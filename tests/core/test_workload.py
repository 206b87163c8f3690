import pytest

from modi.core.chat_format import read_chat
from modi.core.workload import workload_of

SYSTEM = "You answer the customers of a bicycle shop. Today is {}. The customer is {}, and you are kind."


def workload(system, question="Hello?", **fields):
    return workload_of(
        read_chat([{"role": "system", "content": system}, {"role": "user", "content": question}], fields)
    )


@pytest.mark.parametrize("date", ["2026-05-03", "Monday, 3 May 2026", "May 3rd, 9:15 pm"])
@pytest.mark.parametrize("name", ["Kim", "Kim Lee-Smith", "kim@example.com", "user_17"])
def test_a_date_a_name_or_the_question_makes_no_new_workload(date, name):
    assert workload(SYSTEM.format(date, name), "Is it open?") == workload(SYSTEM.format("1 June", "A"))


def test_another_task_other_tools_or_another_schema_make_one():
    tools = [{"type": "function", "function": {"name": "look"}}]
    schema = {"type": "json_schema", "json_schema": {"schema": {"properties": {"code": {}}}}}
    found = {
        workload("Summarize the text."),
        workload("Translate the text."),
        workload("Translate the text.", tools=tools),
        workload("Translate the text.", response_format=schema),
        workload("Translate the text.", response_format={"type": "json_object"}),
    }
    assert len(found) == 5
