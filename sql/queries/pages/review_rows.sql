-- One flat row per matching review, ordered by search score if there is one, then newest first.
-- matching_reviews is the view of the selection, and `found` holds the results of its text search.
with page_reviews as (
    select
        matching_reviews.*,
        found.score
    from matching_reviews
    left join found using (review_id)
    order by found.score desc, matching_reviews.reviewed_at desc, review_id asc
    limit getvariable('n_rows')
),

mentions as (
    select
        review_id,
        array_to_string(list_sort(list(aspect_name) filter (where is_complaint)), '; ')
            as complains_about,
        array_to_string(list_sort(list(aspect_name) filter (where polarity = 'positive')), '; ')
            as praises
    from review_aspects
    semi join page_reviews using (review_id)
    where kind = 'named'
    group by review_id
),

reports as (
    select
        review_id,
        array_to_string(list_sort(list(problem_name)), '; ') as problems
    from review_problems
    semi join page_reviews using (review_id)
    group by review_id
)

select
    review_id,
    page_reviews.app_id,
    page_reviews.app_name,
    page_reviews.store,
    page_reviews.reviewed_at,
    page_reviews.stars,
    page_reviews.app_version,
    page_reviews.text,
    mentions.complains_about,
    mentions.praises,
    reports.problems,
    page_reviews.has_reply
from page_reviews
left join mentions using (review_id)
left join reports using (review_id)
order by page_reviews.score desc, page_reviews.reviewed_at desc, review_id asc
