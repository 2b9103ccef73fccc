select * from aspect_sentiment
where kind = 'named'
