from support.waiting import until


async def test_a_step_of_a_ladder_is_counted(system, client, ask, name):
    def counted():
        return sum(system.metric(service, "retinue_escalations_total") for service in system.runtime.metrics)

    await system.ready()
    await until(lambda: "\nretinue_escalations_total " in system.scrape("approvals"))  # Once it has caught up.
    before = counted()
    await ask(name, "urgent")
    await until(lambda: counted() > before)
    await client.abort(name)
