-- `position` increases with each batch of recorded changes.
-- The variable is_released is false in an as-of run, whose table omits the changes after as_of.
with stored_reviews as (
    select distinct review_id from warehouse.main.review_versions
)

select
    stored_reviews.review_id,
    changes.app_id,
    changes.aspect_id,
    changes.changed_on,
    changes.status,
    changes.reason,
    changes.probability,
    changes.run_id,
    lag(changes.status) over case_history as previous_status,
    lead(changes.position) over case_history is null as is_latest
from warehouse.history.critical_changes as changes
-- The changes of an erased review are published with a null review_id.
left join stored_reviews on changes.review_id = stored_reviews.review_id
where getvariable('is_released') or changes.changed_on <= getvariable('as_of')
window
    case_history as (
        partition by changes.review_id, changes.aspect_id order by changes.position
    )
order by changes.position, changes.app_id, changes.review_id, changes.aspect_id
