with edits as (
    select
        app_id,
        is_after_reply,
        count(*) as n_edits,
        count(*) filter (where stars_after > stars_before) as n_raised,
        count(*) filter (where stars_after < stars_before) as n_lowered,
        avg(stars_after - stars_before) as mean_star_change
    from rating_edits
    where stars_before < 5 -- a 5-star rating cannot increase
    group by all
),

-- coverage is 'none' for an app whose sources never say whether a review has a reply.
reply_coverage as (
    select
        app_id,
        if(count(has_reply) > 0, 'full', 'none') as coverage
    from reviews
    group by app_id
),

outcomes as (
    select
        app_id,
        apps.app_name,
        reply_flags.is_after_reply,
        zero_if_covered(edits.n_edits, reply_coverage.coverage) as n_edits,
        zero_if_covered(edits.n_raised, reply_coverage.coverage) as n_raised,
        zero_if_covered(edits.n_lowered, reply_coverage.coverage) as n_lowered,
        edits.mean_star_change
    from apps
    left join reply_coverage using (app_id)
    cross join (values (true), (false)) as reply_flags (is_after_reply)
    left join edits using (app_id, is_after_reply)
)

select
    app_id,
    app_name,
    is_after_reply,
    n_edits,
    n_raised,
    n_lowered,
    share(n_raised, n_edits) as raised_share,
    share_low(n_raised, n_edits) as raised_share_low,
    share_high(n_raised, n_edits) as raised_share_high,
    mean_star_change,
    is_enough(n_edits) as has_enough_edits
from outcomes
order by app_id asc, is_after_reply desc
