select * from aspect_sentiment
where kind = 'discovered'
