-- One page of the matching reviews, each with its aspects and problems, ordered by search score if
-- there is one, then newest first.
-- matching_reviews is the view of the selection, and `found` holds the results of its text search.
with page_reviews as (
    select
        matching_reviews.*,
        found.score,
        found.clause
    from matching_reviews
    left join found using (review_id)
    order by found.score desc, matching_reviews.reviewed_at desc, review_id asc
    limit getvariable('n_rows') offset getvariable('n_skipped')
),

mentions as (
    select
        review_id,
        list(review_aspects order by review_aspects.aspect_name) as aspects
    from review_aspects
    semi join page_reviews using (app_id, reviewed_at, review_id)
    where review_aspects.kind = 'named' or review_aspects.aspect_id = getvariable('aspect')
    group by review_id
),

reports as (
    select
        review_id,
        list(review_problems order by review_problems.problem_name) as problems
    from review_problems
    semi join page_reviews using (app_id, reviewed_at, review_id)
    group by review_id
)

select
    page_reviews.*,
    coalesce(mentions.aspects, []) as aspects,
    coalesce(reports.problems, []) as problems
from page_reviews
left join mentions using (review_id)
left join reports using (review_id)
order by page_reviews.score desc, page_reviews.reviewed_at desc, review_id asc
