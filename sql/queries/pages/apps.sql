-- One row per app, with the lists of its versions and stores.
select
    apps.*,
    (
        select
            coalesce(
                list(app_versions.app_version order by app_versions.version_order desc nulls last),
                []
            )
        from app_versions
        where app_versions.app_id = apps.app_id
    ) as versions,
    (
        select coalesce(list(distinct coverage.store), []) from coverage
        where coverage.app_id = apps.app_id
    ) as stores
from apps
order by lower(apps.app_name), apps.app_id
