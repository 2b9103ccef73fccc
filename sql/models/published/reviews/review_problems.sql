select
    review_id,
    reviews.app_id,
    reviews.app_name,
    problem_id,
    problems.problem_name,
    problems.aspect_id,
    reports.membership,
    reports.evidence,
    reviews.reviewed_at,
    reviews.stars,
    reviews.app_version,
    reviews.is_surge_day
from warehouse.staging.review_problems as reports
inner join warehouse.staging.problems using (problem_id)
inner join reviews using (review_id)
order by reviews.app_id, reviews.reviewed_at, review_id, problem_id
