-- A single row: staging and published row counts, and the numbers of invalid published values.
-- The upper bound 1.000001 allows for floating-point error.
-- `reading` is null for a review without a prediction, which is valid only if there is no model.
select
    (select count(selected.review_id) from warehouse.staging.reviews as selected)
        as n_reviews_selected,
    count(*) as n_reviews_published,
    count(distinct review_id) as n_review_ids,
    count(*) filter (where stars not between 1 and 5) as n_bad_stars,
    count(*) filter (
        where polarity not in ('positive', 'negative', 'mixed', 'neutral')
    ) as n_bad_polarities,
    count(*) filter (
        where reading is null and getvariable('model_id') is not null
    ) as n_unscored,
    count(*) filter (
        where review_id in (
            select deleted.review_id from warehouse.main.deleted_reviews as deleted
        )
    ) as n_deleted,
    (select count(*) from warehouse.staging.mentions) as n_mentions_scored,
    (select count(*) from review_aspects) as n_mentions_published,
    (
        select count(*) from (
            select distinct
                review_id,
                aspect_id
            from review_aspects
        ) as mention_keys
    ) as n_mention_keys,
    (
        select count(*) from review_aspects
        where
            p_positive not between 0 and 1.000001
            or membership not between 0 and 1.000001
            or polarity not in ('positive', 'negative', 'mixed', 'neutral')
    ) as n_bad_scores
from reviews
