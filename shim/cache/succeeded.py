"""Gang members that have succeeded and still exist, from which a gang's progress is rebuilt after a restart."""


class SucceededMembers:
    def __init__(self) -> None:
        self._where: dict[str, tuple[str, str]] = {}  # by pod key: its application and UID
        self._groups: dict[str, dict[str, str]] = {}  # by application and UID

    def add(self, key: str, app_id: str, uid: str, group: str) -> None:
        self._where[key] = (app_id, uid)
        self._groups.setdefault(app_id, {})[uid] = group

    def discard(self, key: str) -> None:
        if where := self._where.pop(key, None):
            app_id, uid = where
            del self._groups[app_id][uid]
            if not self._groups[app_id]:
                del self._groups[app_id]

    def of(self, app_id: str) -> dict[str, str]:
        return self._groups.get(app_id, {})
