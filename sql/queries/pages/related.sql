-- The problems reported in matching_reviews, the view of the reviews that match the selection.
select
    problem_id,
    problem_name,
    aspect_id,
    count(*) as n_reviews
from review_problems
semi join matching_reviews using (app_id, reviewed_at, review_id)
group by all
order by n_reviews desc, problem_id asc
