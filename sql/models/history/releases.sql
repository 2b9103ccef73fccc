-- One row for this release: the number of reviews with unchanged text whose mentions differ from
-- those of the previous release, replaced_run_id. Such a review is called restated.
select
    getvariable('run_id') as run_id,
    getvariable('replaced_run_id') as replaced_run_id,
    (select count(*) from unchanged_reviews) as n_unchanged_reviews,
    (select count(distinct review_key) filter (where is_restated) from compared_mentions)
        as n_restated_reviews
