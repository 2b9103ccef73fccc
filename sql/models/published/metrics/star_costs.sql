-- `lost` is the aspect's part of the mean of 5 - stars per review. It is rounded for ranking, so
-- that floating-point error does not break ties.
with costs as (
    select
        stars_lost.*,
        is_enough(stars_lost.n_reviews) and stars_lost.lost > 0 and not aspects.is_fallback
            as is_ranked
    from period_stars_lost as stars_lost
    inner join aspects using (aspect_id)
)

select
    app_id,
    app_name,
    aspect_id,
    aspect_name,
    grain,
    period_start,
    n_reviews,
    n_complaints,
    lost as associated_stars_lost,
    lost_low as associated_stars_lost_low,
    lost_high as associated_stars_lost_high,
    case
        when is_ranked then row_number() over (
            partition by app_id, grain, period_start, is_ranked
            order by round(lost, 9) desc, aspect_id asc
        )
    end as cost_rank,
    is_enough(n_reviews) as has_enough_reviews,
    coverage,
    is_provisional,
    is_latest
from costs
order by grain, app_id, period_start, cost_rank, aspect_id
