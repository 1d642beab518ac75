"""Letting time go by for orders, and reading what the platform was asked meanwhile."""


def after(site, *waits):
    """Works off what is due after each of these waits, in seconds."""
    for seconds in waits:
        site.pass_time(seconds)
        site.work()


def calls(site, order_no):
    return [call.endpoint for call in site.platform.calls(order_no)]


def statuses(site, *numbers):
    return [site.order(number)["status"] for number in numbers]
