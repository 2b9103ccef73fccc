-- critical_register has each complaint's latest status. A null review_id is an erased review.
with critical_register as (
    select
        review_id,
        app_id,
        aspect_id,
        status,
        reason,
        changed_on,
        min(changed_on) over (partition by review_id, aspect_id) as first_listed_on
    from critical_changes
    qualify is_latest and status != 'removed' and review_id is not null
)

select
    review_id,
    critical_register.app_id,
    apps.app_name,
    aspect_id,
    aspects.aspect_name,
    critical_register.status,
    cases.probability,
    critical_register.first_listed_on,
    critical_register.changed_on,
    critical_register.reason,
    reviews.reviewed_at,
    reviews.stars,
    cases.evidence,
    reviews.text,
    reviews.replied_at
from critical_register
left join apps using (app_id)
left join aspects using (aspect_id)
left join reviews using (review_id)
left join warehouse.staging.critical_cases as cases using (review_id, aspect_id)
order by critical_register.app_id, reviews.reviewed_at, review_id, aspect_id
