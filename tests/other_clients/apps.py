"""Small apps on other services' Python clients: apps.py NAME ENDPOINT KEY VISITS.

Each rewards the best drink for the weather, and prints whether each visit got that.
"""

import json
import sys
import time

BEST = {"sunny": "lemonade", "rainy": "tea"}
ACTIONS = [
    {"id": drink, "features": [{"drink": {"is": drink}}, {"price": 2}]}
    for drink in ("water", "tea", "cola", "lemonade")
]


def raised(kind, call):
    """The error of a call. These apps run where pytest is not installed."""
    try:
        call()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


def first_version(endpoint, key):
    from azure.cognitiveservices.personalizer import PersonalizerClient, models
    from msrest.authentication import CognitiveServicesCredentials

    client = PersonalizerClient(endpoint, CognitiveServicesCredentials(key))
    actions = [models.RankableAction(**action) for action in ACTIONS]
    repeated = models.RankRequest(actions=actions * 2)
    refusal = raised(models.ErrorResponseException, lambda: client.rank(repeated))
    assert refusal.error.error.code == "BadRequest"

    def visit(number, weather):
        request = models.RankRequest(
            actions=actions,
            context_features=[{"weather": weather}],
            excluded_actions=["water"],
            event_id=f"a/b c+{number}",
            defer_activation=True,
        )
        ranked = client.rank(request)
        assert abs(sum(action.probability for action in ranked.ranking) - 1) < 1e-9
        client.events.activate(ranked.event_id)
        client.events.reward(ranked.event_id, float(ranked.reward_action_id == BEST[weather]))
        return ranked.reward_action_id

    return visit


def preview(endpoint, key):
    from azure.ai.personalizer import PersonalizerAdministrationClient, PersonalizerClient
    from azure.core.credentials import AzureKeyCredential
    from azure.core.exceptions import ResourceNotFoundError

    admin = PersonalizerAdministrationClient(endpoint, AzureKeyCredential(key))
    settings = admin.get_service_configuration() | {"rewardAggregation": "sum"}
    assert admin.update_service_configuration(settings) == settings
    policy = {"name": "mine", "arguments": "--cb_explore_adf --epsilon 0.2"}
    assert admin.update_policy(policy) == admin.get_policy() == policy
    assert admin.reset_policy()["name"] == "auto"
    refusal = raised(ResourceNotFoundError, lambda: list(admin.list_evaluations()))
    assert "evaluate-logs" in refusal.message
    client = PersonalizerClient(endpoint, AzureKeyCredential(key))
    slots = [{"id": "top", "baselineAction": "water"}, {"id": "side", "baselineAction": "cola"}]

    def visit(number, weather):
        request = {"actions": ACTIONS, "contextFeatures": [{"weather": weather}]}
        if number % 2:
            ranked = client.rank(request)
            drink = ranked["rewardActionId"]
            client.reward(ranked["eventId"], {"value": float(drink == BEST[weather])})
            return drink
        ranked = client.rank_multi_slot(request | {"slots": slots, "deferActivation": True})
        client.activate_multi_slot(ranked["eventId"])
        rewards = [
            {"slotId": slot["id"], "value": float(slot["rewardActionId"] == BEST[weather])}
            for slot in ranked["slots"]
        ]
        client.reward_multi_slot(ranked["eventId"], {"reward": rewards})
        return ranked["slots"][0]["rewardActionId"]

    return visit


def open_feature(endpoint, key):
    import requests
    from openfeature import api
    from openfeature.contrib.provider.ofrep import OFREPProvider
    from openfeature.evaluation_context import EvaluationContext

    headers = {"Authorization": f"Bearer {key}"}
    api.set_provider(OFREPProvider(endpoint, headers_factory=lambda: headers))
    client = api.get_client()
    assert client.get_string_details("missing", "x").error_code.name == "FLAG_NOT_FOUND"
    assert client.get_boolean_value("typed-bool", False) is True
    assert client.get_float_value("typed-float", 0.0) == 1.0

    def visit(number, weather):
        context = EvaluationContext(f"user-{number}", {"weather": weather})
        flag = client.get_string_details("drinks", "default", context)
        assert flag.error_code is None, flag
        body = {"decision_id": flag.flag_metadata["decision_id"]}
        body["reward"] = float(flag.value == BEST[weather])
        requests.post(f"{endpoint}/reward", json=body, headers=headers).raise_for_status()
        return flag.value

    return visit


def main(name, endpoint, key, visits):
    visit = globals()[name](endpoint, key)
    for number in range(int(visits)):
        weather = list(BEST)[number // 2 % 2]
        print(json.dumps(visit(number, weather) == BEST[weather]), flush=True)
        time.sleep(0.005)


if __name__ == "__main__":
    main(*sys.argv[1:])
