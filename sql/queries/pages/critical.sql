-- The critical complaints that match the selection. The join is a left join because a complaint
-- stays in the register even if its author has deleted the review.
select
    cases.*,
    reviews.store,
    reviews.app_version,
    reviews.has_reply
from critical_complaints as cases
left join reviews using (review_id)
where
    coalesce(cases.app_id = getvariable('app'), true)
    and coalesce(cases.aspect_id = getvariable('aspect'), true)
    and coalesce(cases.reviewed_at::date >= getvariable('since'), true)
    and coalesce(cases.reviewed_at::date <= getvariable('until'), true)
    and coalesce(reviews.store = getvariable('store'), true)
    and coalesce(coalesce(reviews.app_version, 'unknown') = getvariable('version'), true)
order by cases.reviewed_at desc, review_id asc, cases.aspect_id asc
