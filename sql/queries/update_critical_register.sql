-- Append a row for each critical complaint whose status or reason differs from its last record.
-- `position` orders the records. The variable `until` is the as-of date in an as-of run, and
-- otherwise the maximum date. A case is one critical complaint: a review and a critical aspect.
insert into history.critical_changes by name
with last_records as (
    select
        review_id,
        aspect_id,
        arg_max(app_id, position) as app_id,
        arg_max(status, position) as status,
        arg_max(reason, position) as reason,
        bool_or(status in ('flagged', 'confirmed')) as was_flagged
    from history.critical_changes
    where changed_on <= getvariable('until')
    group by review_id, aspect_id
),

current_cases as (
    select
        cases.review_id,
        cases.aspect_id,
        reviews.app_id,
        cases.status,
        cases.reason,
        cases.probability
    from staging.critical_cases as cases
    inner join staging.reviews on cases.review_id = reviews.review_id
),

dropped_cases as (
    select
        last_records.review_id,
        last_records.aspect_id,
        last_records.app_id,
        last_records.status,
        case
            when
                last_records.review_id not in (
                    select versions.review_id from review_versions as versions
                )
                then 'erased'
            when not coalesce(aspects.is_critical, false) then 'not critical'
            when reviews.review_id is null then 'deleted'
            when last_records.was_flagged then 'no longer flagged'
            else 'no longer borderline'
        end as cause
    from last_records
    left join staging.reviews on last_records.review_id = reviews.review_id
    left join staging.aspects on last_records.aspect_id = aspects.aspect_id
    anti join current_cases
        on
            last_records.review_id = current_cases.review_id
            and last_records.aspect_id = current_cases.aspect_id
    where last_records.status != 'removed'
),

-- A case that was ever flagged stays listed until a user decides on it, even if the model changes.
-- A null status keeps the case's last status.
outcomes (cause, status, reason) as (
    values
        ('erased', 'removed', 'The review was erased, or its import was undone.'),
        ('not critical', 'removed', 'The aspect is no longer a critical one.'),
        ('deleted', null, 'The review is no longer in the store.'),
        (
            'no longer flagged',
            'borderline',
            'It was flagged, until the model or the review changed.'
        ),
        ('no longer borderline', 'removed', 'It was never flagged, and is no longer suspected.')
),

new_records as (
    select * from current_cases
    union all by name
    select
        dropped_cases.review_id,
        dropped_cases.aspect_id,
        dropped_cases.app_id,
        outcomes.reason,
        coalesce(outcomes.status, dropped_cases.status) as status
    from dropped_cases
    inner join outcomes on dropped_cases.cause = outcomes.cause
)

select
    new_records.review_id,
    new_records.aspect_id,
    new_records.app_id,
    new_records.status,
    new_records.reason,
    new_records.probability,
    getvariable('run_id') as run_id,
    getvariable('as_of') as changed_on,
    (select coalesce(max(earlier.position), 0) + 1 from history.critical_changes as earlier)
        as position
from new_records
left join last_records
    on
        new_records.review_id = last_records.review_id
        and new_records.aspect_id = last_records.aspect_id
where
    (new_records.status, new_records.reason)
    is distinct from (last_records.status, last_records.reason)
