"""What is left of the deployed definitions after each kind of deploy."""

from retinue_core.catalog.deploys import Changes, _without, merged
from retinue_proto.catalog import Agent, Catalog, Rule
from retinue_proto.tasks import Budget


def catalog(*agents, prompt="", **fields):
    return Catalog(agents={name: Agent(name, "model", prompt=prompt) for name in agents}, **fields)


MAIN = catalog("clerk", "shared", rules=(Rule("deny", "rm"),), people=("ann",), limits=Budget(max_requests=5))
GPU = catalog("artist", "shared", prompt="Draw", people=("ann", "bob"))


def test_adding_removes_nothing_and_names_what_it_replaces():
    both = merged(MAIN, GPU)
    assert (both.rules, both.people, both.limits) == (MAIN.rules, ("ann", "bob"), MAIN.limits)
    assert Changes.between(MAIN, both) == ([], ["agent shared"])
    assert merged(both, GPU) == both


def test_a_deploy_in_place_of_all_names_the_guards_that_go_too():
    assert Changes.between(MAIN, GPU).removed == ["agent clerk", "rule to deny rm", "the setting limits"]


def test_a_reload_drops_only_what_its_own_project_dropped():
    after = merged(_without(merged(MAIN, GPU), MAIN), catalog("writer"))
    assert (set(after.agents), after.rules, after.limits) == ({"artist", "writer"}, (), Budget())
