-- Runs after undo_import.sql and the replay of the other batches.
-- `affected_versions`, from undo_import.sql, holds the affected versions as they were before it.
--
-- One row per affected review id that is no longer in review_versions.
create or replace temp table removed_ids as
select distinct affected_versions.review_id from affected_versions
anti join review_versions on affected_versions.review_id = review_versions.review_id;

-- A review whose id came from the undone import now has a different id. Record that id for the
-- view `review_aliases`, and move the review's labels to it.
insert into undone_ids
select
    affected_versions.review_id as undone_id,
    min(renamed.review_id) as replacement_id
from affected_versions
semi join removed_ids on affected_versions.review_id = removed_ids.review_id
inner join review_versions as renamed
    on
        affected_versions.text_key = renamed.text_key
        and affected_versions.stars = renamed.stars
        and affected_versions.day = renamed.reviewed_at::date
where renamed.review_id not in (select previous.review_id from affected_versions as previous)
group by affected_versions.review_id;

update undone_ids set replacement_id = later.replacement_id
from undone_ids as later
semi join removed_ids on later.undone_id = removed_ids.review_id
where undone_ids.replacement_id = later.undone_id;

update labels set review_id = review_aliases.review_id
from review_aliases
where labels.review_id = review_aliases.alias_id;

-- Delete the alerts whose example reviews all came from the undone import.
delete from alerts
where alert_id in (
    select examples.alert_id
    from (
        select
            alert_id,
            unnest(example_review_ids) as review_id
        from alerts
    ) as examples
    group by examples.alert_id
    having bool_and(examples.review_id in (select removed_ids.review_id from removed_ids))
);

-- Rename each app that the undone import named: to its earliest remaining imported name, or its id.
update apps set
    app_name = coalesce(
        (
            select arg_min(remaining.app_name, remaining.rowid) from imported_apps as remaining
            where remaining.app_id = apps.app_id and remaining.import_id <> getvariable('import_id')
        ),
        apps.app_id
    )
where (app_id, app_name) in (
    select (undone.app_id, undone.app_name) from imported_apps as undone
    where undone.import_id = getvariable('import_id')
);

update imports set undone_at = date_trunc('second', now()::timestamp)
where import_id = getvariable('import_id');

-- Result: one row per app of the undone import that has no remaining reviews or scrapes.
select distinct app_id from imported_apps
where
    import_id = getvariable('import_id')
    and app_id not in (select review_versions.app_id from review_versions)
    and app_id not in (select scrapes.app_id from scrapes);
