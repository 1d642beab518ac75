"""Callback bodies in the platform's shapes. A field given as `...` is left out."""

import json
import time
import zlib


def funds(order_no, status="SUCCESS", **fields):
    """By default, a withdrawal of 25.50 by user-1."""
    return _encode(
        environment="PRODUCTION",
        event="transfer.dead" if status == "DEAD" else "transfer.completed",
        orderType="transfer",
        orderId=zlib.crc32(order_no.encode()),
        orderNo=order_no,
        targetStatus=status,
        agentId=42,
        agentCode="SHOP01",
        currency="USDT",
        amount="25.50",
        direction="OUT",
        transferMode="FIXED_AMOUNT",
        agentUserId="user-1",
        platformUserId="7300000001",
        rejectCode=0,
        rejectMessage="",
        failReason="",
        completedAt="2026-12-03T09:00:00Z",
        ts=1796288400,
        changes=fields,
    )


def reversal(order_no, status="SUCCESS", **fields):
    return funds(order_no, status, event="reverse.completed", **fields)


def warning(notification_id, **fields):
    return _encode(
        event="liquidation.warning",
        notificationId=str(notification_id),
        eventType="FIRST",
        severity="NORMAL",
        occurredAt=int(time.time() * 1000),
        object={"type": "CROSS", "symbol": "", "side": "", "positionId": ""},
        episode="1",
        stateVersion="4",
        riskRatio="0.23500000",
        minLargePositionValue="0.20000000",
        liquidationHighRiskThreshold="0.40000000",
        configVersion="2",
        environment="PRODUCTION",
        agentId="42",
        agentCode="SHOP01",
        agentUserId="user-1",
        platformUserId="7300000001",
        changes=fields,
    )


def _encode(changes, **defaults):
    fields = {name: value for name, value in (defaults | changes).items() if value is not ...}
    return json.dumps(fields, separators=(",", ":")).encode()
