-- The cells of the heat map: one row per app, named aspect and grain (period). `verdict` is the
-- result of a significance test against the peer apps. It is omitted if it counts only the reviews
-- from the home country (is_local_only), because `rate` is over all of the app's reviews.
select
    app_id,
    aspect_id,
    aspects.aspect_name,
    aspects.is_fallback,
    grain,
    period_start,
    ratings.n_reviews,
    star_costs.n_complaints,
    share(star_costs.n_complaints, ratings.n_read) as rate,
    share_low(star_costs.n_complaints, ratings.n_read) as rate_low,
    share_high(star_costs.n_complaints, ratings.n_read) as rate_high,
    if(peers.is_local_only, null, peers.verdict) as verdict,
    peers.peer_complaint_rate as peer_rate
from star_costs
inner join app_ratings as ratings using (app_id, grain, period_start)
inner join aspects using (aspect_id)
left join peer_comparison as peers using (app_id, aspect_id, grain, period_start)
where grain in ('last_90_days', 'all') and is_enough(ratings.n_read)
order by aspects.is_fallback asc, avg(rate) over (partition by grain, aspect_id) desc, aspect_id asc
