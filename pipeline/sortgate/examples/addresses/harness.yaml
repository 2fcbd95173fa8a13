# Hard cases for a regression gate, by theme. They are model-written and model-labelled, to the convention of
# the real rows, and need not exist. A span is written [label words].

street_named_like_a_place:
  - "[house_number 418] [street Virginia Ave] [locality Indianapolis] [region IN] [postcode 46203]"
  - "[house_number 2207] [street Kansas City Rd] [locality Evansville] [region Indiana]"
  - "[house_number 75] [street New York Ave NE], [locality Washington], [region DC]"
  - "[house_number 930] [street W Texas] [locality Midland] [region TX] [postcode 79701]"
  - "[house_number 1412] [street washington st] [locality vancouver] [region washington]"
  - "[house_number 66] [street Park Place] [locality Park City] [region UT]"

city_that_starts_like_a_street_ends:
  - "[house_number 2718] [street Alder St] [locality North Las Vegas] [region NV] [postcode 89030]"
  - "[house_number 5140] [street GRAND AVE] [locality WEST DES MOINES] [region IA] [postcode 50265]"
  - "[house_number 821] [street Selby Ave] [locality St Paul] [region MN] [postcode 55104]"
  - "[house_number 37] [street St George St] [locality St Augustine] [region FL]"
  - "[house_number 604] [street elm st] [locality college station] [region tx] [postcode 77840]"
  - "[house_number 1533] [street Oak Ln], [locality South Bend], [region IN]"

state_code_that_is_another_word:
  - "[house_number 12] [street Juniper Ct] [locality Hartford] [region CT] [postcode 06106]"
  - "[house_number 3305] [street Dodge St NE] [locality Omaha] [region NE] [postcode 68131]"
  - "[house_number 200] [street Ocean Dr] [unit Fl 3] [locality Miami] [region FL]"
  - "[house_number 47] [street Mt Ellis Rd] [locality Bozeman] [region MT]"
  - "[house_number 918] [street la salle ave] [locality la place] [region la] [postcode 70068]"
  - "[house_number 2450] [street Co Rd 17], [locality Fort Collins], [region CO]"

numbers_and_routes:
  - "[house_number 14850] [street State Highway 249] [locality Houston] [region TX] [postcode 77086]"
  - "[house_number 1265] [street S 900 E] [locality Provo] [region UT] [postcode 84606]"
  - "[house_number 37-18] [street 74th St], [locality Jackson Heights], [region NY] [postcode 11372]"
  - "[house_number 731 1/2] [street N 8th St] [locality Sheboygan] [region WI]"
  - "[house_number N64W23760] [street Main St], [locality Sussex], [region WI] [postcode 53089]"
  - "[house_number 20415] [street County Road 12] [unit Lot 6] [locality Foley] [region AL] [postcode 36535]"
  - "[house_number Two] [street Embarcadero Center], [locality San Francisco], [region CA] [postcode 94111]"
  - "[house_number 52] [street Avenue B] [unit Apt 4] [locality New York] [region NY] [postcode 10009]"

units:
  - "[house_number 880] [street Harbor Blvd] [unit #12B], [locality Oxnard], [region CA] [postcode 93035]"
  - "[unit Suite 640], [house_number 1717] [street Arch Street], [locality Philadelphia], [region PA]"
  - "[house_number 4602] [street Duval Rd] [unit Bldg 3 Apt 311] [locality Austin] [region TX] [postcode 78727]"
  - "[house_number 28] [street Liberty St]., [unit 41st Floor], [locality New York], [region N.Y]. [postcode 10005]"
  - "[house_number 615] [street E Pike St] [unit Unit E] [locality Seattle] [region WA]"
  - "[house_number 1936] [street N Clybourn Ave] [unit 2R] [locality Chicago] [region IL] [postcode 60614]"
  - "[house_number 74] [street Winter St] [unit Rear] [locality Haverhill] [region MA] [postcode 01830]"

boxes:
  - "[po_box P.O. Box 7], [locality Box Elder], [region SD] [postcode 57719]"
  - "[po_box RR 5 Box 212A] [locality Bluefield] [region WV] [postcode 24701]"
  - "[po_box HC 63 BOX 1840] [locality SNOWFLAKE] [region AZ] [postcode 85937-9702]"
  - "[house_number 309] [street Depot St] [po_box PO Box 86] [locality Ennis] [region MT] [postcode 59729]"
  - "[unit Dept 4417] [po_box PO Box 94515] [locality Palatine] [region IL] [postcode 60094]"
  - "[po_box post office box 2261] [locality taos] [region new mexico]"

names:
  - "[recipient Attn: Dana Whitfield], [house_number 410] [street Terry Ave N], [locality Seattle], [region WA] [postcode 98109]"
  - "[recipient Brightwater Plumbing LLC] [house_number 77] [street Canal St] [locality Nashua] [region NH] [postcode 03064]"
  - "[recipient c/o Omar Haddad] [po_box PO Box 1193] [locality Dearborn] [region MI] [postcode 48121]"
  - "[venue Terminal Tower], [house_number 50] [street Public Square], [unit Suite 900], [locality Cleveland], [region OH]"
  - "[venue Logan International Airport], [locality Boston], [region MA]"
  - "[house_number 1250] [street Bellflower Blvd], [venue Brotman Hall], [locality Long Beach], [region CA] [postcode 90840]"

partial:
  - "[street Magnolia Boulevard]"
  - "[house_number 2741] [street Larkspur]"
  - "[locality Salt Lake City], [region Utah]"
  - "[locality truth or consequences] [region nm]"
  - "[postcode 97405]"
  - "[street Haight St] & [street Ashbury St]"
  - "Corner of [street 5th Ave] and [street Pine St], [locality Seattle]"
  - "[house_number 58] [street Quarry Rd] [postcode 05641]"

mess:
  - "[house_number 4417] [street n ashland avnue] [locality chicgo] [region il]"
  - "[house_number 903] [street Maple Dr],[locality Dayton],[region OH],[postcode 45419]"
  - "[house_number 16] [street BEACON ST]. [locality BOSTON], [region MASS]. [postcode 021083704]"
  - "[house_number 2100] [street Cañada Blvd], [locality La Cañada Flintridge], [region CA]"
  - "[house_number 145] [street O'Farrell St]; [locality Coeur d'Alene]; [region ID]"
  - "[house_number 512]  [street Cherry   Street]   [locality Winston-Salem]  [region NC]  [postcode 27101]"
  - "[house_number 640] [street Peach St], [locality Erie], [region Pennsylvania] [postcode 16501], [country United States of America]"

odd_numbers:
  - "[house_number 2209¼] [street Baxter St], [locality Los Angeles], [region CA] [postcode 90039]"
  - "[house_number 47½] [street E Union St] [locality Athens] [region OH]"
  - "[house_number 315] [street County Road 23450]"
  - "[house_number 96] [street Private Road 30712], [locality Paris], [region TX] [postcode 75462]"

words_of_no_field:
  - "[house_number 714] [street Laurel Ave], [locality Tulsa], [region OK] 555-0187"
  - "[house_number 3810] [street Kent St] [locality Flint] [region MI] [postcode 48503] (810) 555-0119"
  - "[house_number 29] [street Orchard Ln], [locality Media], Delaware County, [region PA] [postcode 19063]"
  - "[house_number 2300] block of [street N Halsted St], [locality Chicago], [region IL]"
  - "[house_number 604] [street Birch Ct] NULL [locality Salem] [region OR] [postcode 97301]"
  - "[house_number 88] [street Mill Rd], None, [locality Keene], [region NH]"
  - "[house_number 1507] [street Dover Dr], [locality Reno], [region NV] [postcode 89509] pat@example.org"

no_address:
  - "12 ounces almonds"
  - "Receipt 77310"
  - "not applicable"
  - "***"
  - "https://example.org/contact?id=4"
  - "Please reschedule my appointment for Tuesday"
  - "(415) 555-0163"
