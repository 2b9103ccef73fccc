-- The newest reviews of each list that softabsa/app/web/report.py requests in the variable `lists`.
-- Each list has at most `length` reviews. `members` has a row for each review and each
-- (kind, subject_id) under which it can be listed.
with requested_lists as (
    select unnest(getvariable('lists'), recursive := true)
),

lists as (
    select
        requested_lists.list_id,
        requested_lists.kind,
        requested_lists.subject_id,
        apps.app_id,
        coalesce(requested_lists.since::date, '-infinity') as since,
        coalesce(requested_lists.until::date, 'infinity') as until
    from requested_lists
    inner join apps on coalesce(requested_lists.app_id::varchar, apps.app_id) = apps.app_id
),

members as (
    select
        'complaints' as kind,
        aspect_id as subject_id,
        app_id,
        reviewed_at,
        review_id,
        evidence
    from review_aspects
    where is_complaint
    union all
    select
        'problem',
        problem_id,
        app_id,
        reviewed_at,
        review_id,
        evidence
    from review_problems
    union all
    select
        'incident',
        incident_reviews.incident_id,
        reviews.app_id,
        reviews.reviewed_at,
        review_id,
        null
    from incident_reviews
    inner join reviews using (review_id)
    union all
    select
        unnest(['reviews', if(reading = 'unknown_language', 'unread', null)]),
        '',
        app_id,
        reviewed_at,
        review_id,
        null
    from reviews
),

newest_reviews as (
    select
        lists.list_id,
        members.review_id,
        members.evidence
    from lists
    inner join members using (kind, subject_id, app_id)
    where members.reviewed_at::date between lists.since and lists.until
    qualify row_number() over (
        partition by lists.list_id order by members.reviewed_at desc, members.review_id asc
    ) <= getvariable('length')
)

select
    newest_reviews.list_id,
    newest_reviews.evidence,
    reviews.*
from newest_reviews
inner join reviews using (review_id)
order by reviews.reviewed_at desc, review_id asc
