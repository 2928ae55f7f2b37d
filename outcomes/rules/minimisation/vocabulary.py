"""The words of JSON keys, grouped by the concept that they name.

English, German, Dutch, French, Spanish, Portuguese, Italian, Polish, Turkish, Chinese and Japanese
are covered, and other languages by a few words. A phrase is written without spaces, and takes
precedence over its words: `costcenter` is not a cost. A plural in -s or -es needs no entry.
"""

from enum import IntEnum, auto


class Concept(IntEnum):
    # Sensitive without a neighbouring word.
    PERSONAL = auto()
    BIRTH = auto()
    PHONE = auto()
    ADDRESS = auto()
    ADDRESS_NUMBER = auto()
    PRICE = auto()
    GOODS_DETAIL = auto()
    # Sensitive as the whole key, or next to a particular concept.
    CUSTOMER = auto()
    PERSON = auto()
    GOODS = auto()
    MOBILE = auto()
    # Sensitive only next to a particular concept.
    ROLE = auto()
    CARGO = auto()
    LOCATION = auto()
    ADDRESS_LINE = auto()
    NAME = auto()
    ID = auto()
    NUMBER = auto()
    DESCRIPTION = auto()
    RECEIVED = auto()
    BY = auto()
    BILLABLE = auto()
    SERVICE = auto()
    CHARGE = auto()
    RATE = auto()
    AMOUNT = auto()
    VALUE = auto()
    CURRENCY = auto()
    PALLET = auto()
    # These make a key describe the data instead of holding it.
    METADATA = auto()
    """As the last word: `addressStatus`."""
    LEADING_METADATA = auto()
    """As the first or the last word: `hasEmail`, `tipoDireccion`."""
    UNIT = auto()
    """As the last word, except of a price: `customerMinutes`, but not `priceKg`."""
    PER = auto()
    STOP_WORD = auto()
    OTHER = auto()


WORDS = {
    Concept.PERSONAL: """
        email emailaddress mailaddress surname forename firstname lastname fullname givenname
        familyname middlename maidenname ssn socialsecurity passport iban bankaccount cardnumber
        cardno creditcard debitcard cardholder cvv nationalid idcard driverlicense driverslicense
        driverlicence drivinglicence signedby signedforby signatory signee signer podname
        contactperson
        vorname nachname familienname emailadresse mailadresse personalausweis ausweisnummer
        reisepass kontonummer kontoinhaber kreditkarte kartennummer führerschein unterzeichner
        unterschriebenvon voornaam achternaam emailadres bsn paspoort rijbewijs rekeningnummer
        getekenddoor ondertekenddoor prénom nomdefamille nomcomplet courriel adressemail passeport
        signataire signépar cartebancaire apellido nombrecompleto correo correoelectrónico dni curp
        pasaporte firmadopor firmante sobrenome nomecompleto cpf cnh passaporte assinadopor
        cognome nominativo codicefiscale passaporto firmatoda firmatario imię nazwisko pesel
        paszport numerkonta numerkarty soyad soyadı adsoyad adısoyadı eposta tckn tckimlik
        kimlikno pasaport personnummer příjmení efternamn фамилия фио паспорт
        姓名 氏名 邮箱 电子邮件 身份证 护照 银行卡 信用卡 驾驶证 签收人 メールアドレス カード番号
        口座番号 免許証 フリガナ 署名者 성명 이메일""",
    Concept.BIRTH: """
        dob birth birthday birthdate geburtsdatum geburtstag geboortedatum naissance nacimiento
        nascimento nascita urodzenia doğum 出生 生日 生年月日""",
    Concept.PHONE: """
        phone telephone tel cellphone mobileno mobilenumber msisdn whatsapp fax telefon handy
        rufnummer mobilnummer telefoon mobiel teléfono móvil celular telefone telemóvel cellulare
        telefonu komórka ceptel телефон 电话 手机 联系方式 電話 携帯 連絡先 전화 연락처""",
    Concept.ADDRESS: """
        address addressline addr street streetname adresse anschrift straße adres straat rue
        dirección
        domicilio calle endereço logradouro morada rua indirizzo ulica adresi sokak cadde adresa
        ulice adress адрес улица 地址 住址 街道 住所 所在地 番地 주소 ที่อยู่""",
    Concept.ADDRESS_NUMBER: """
        postcode postalcode zipcode zip pobox housenumber houseno housenr streetnumber streetno
        apartment flatnumber plz postleitzahl hausnummer hausnr postfach huisnummer postbus
        codepostal códigopostal cep codicepostale civico kodpocztowy nrdomu numerdomu nrlokalu
        postakodu kapıno postnummer 邮编 邮政编码 门牌 郵便番号 部屋番号 우편번호""",
    Concept.PRICE: """
        price pricing fee surcharge discount currency revenue fare vat cost charges subtotal
        grandtotal totalamount netamount grossamount ordertotal ordervalue orderamount hourlyrate
        dayrate dailyrate flatrate baserate allinrate ratepermile rateperkm rateperkg
        rateperpallet cashondelivery cashcollected salary wage profit dutyamount spotrate unitvalue
        totalvalue cashtocollect amounttocollect driverpay valortotal valordanota
        preis kosten betrag gebühr gebühren zuschlag entgelt währung rabatt standgeld mwst umsatz
        prijs bedrag tarief toeslag korting btw valuta prix coût montant frais tarif tva devise
        surcoût precio coste costo importe monto tarifa recargo descuento moneda iva preço custo
        desconto moeda montante prezzo importo tariffa sconto cena koszt koszty kwota stawka opłata
        dopłata waluta rabat fiyat fiyatı ücret ücreti tutar tutarı maliyet maliyeti bedel bedeli
        parabirimi kdv pris belopp částka цена стоимость сумма
        价格 单价 总价 运价 报价 金额 费用 运费 货款 代收货款 货值 成本 币种 附加费 过路费 装卸费
        服务费 保费
        請求額 価格 単価 金額 運賃 料金 代金 費用 送料 通貨 サーチャージ 가격 금액 운임 요금
        ราคา""",
    Concept.GOODS_DETAIL: """
        sku gtin ean upc hscode htscode commoditycode tariffcode productcode lineitem packinglist
        natureofgoods contents zolltarifnummer warennummer artikelnummer packliste paklijst
        codedouanier
        ncm taric gtip malcinsi 品名 海关编码 商品编码 装箱单 品番 商品コード 품명""",
    Concept.CUSTOMER: """
        customer cust consignee cnee recipient buyer purchaser addressee consumer passenger patient
        shipto billto soldto deliverto notifyparty kunde kunden empfänger käufer besteller
        auftraggeber klant ontvanger geadresseerde destinataire acheteur cliente destinatario
        consignatario comprador recebedor acquirente klient klienta odbiorca odbiorcy nabywca
        müşteri alıcı zákazník příjemce mottagare клиент получатель получателя
        客户 收货人 收件人 收货方 买家 顧客 荷受人 受取人 お客様 宛名 고객 수취인 수령인""",
    Concept.PERSON: """
        contact person driver receiver sender client signature attn deliveredto leftwith handedto
        resident neighbour
        neighbor fahrer absender ansprechpartner kontakt unterschrift chauffeur bestuurder afzender
        contactpersoon handtekening conducteur livreur expéditeur réceptionnaire interlocuteur
        conductor chofer remitente receptor contacto motorista remetente contato assinatura autista
        conducente mittente referente contatto kierowca kierowcy nadawca nadawcy osoba podpis
        sürücü şoför gönderici gönderen yetkili teslimalan imza водитель водителя
        司机 驾驶员 联系人 发货人 寄件人 運転手 運転者 ドライバー 担当者 受領者 荷送人 依頼主""",
    Concept.GOODS: """
        goods commodity merchandise product ware waren produkt inhalt goederen inhoud
        marchandise produit contenu mercancía mercadería producto contenido mercadoria produto
        conteúdo merce merci prodotto contenuto towar towaru produktu zawartość ürün içerik товар
        товара 商品 产品 物品 製品 内容品 상품""",
    Concept.MOBILE: "mobile mobil portable gsm cell",
    Concept.ROLE: "shipper consignor owner employee guest versender verlader chargeur 荷主",
    Concept.CARGO: """
        cargo item material article artikel artikelen ladung lading artículo artigo articolo carga
        ładunek
        ładunku mal eşya yük 货物 貨物 荷物""",
    Concept.LOCATION: """
        delivery pickup destination origin dropoff home liefer abhol zustell aflever livraison
        enlèvement entrega recogida coleta destino origen origem consegna ritiro dostawy odbioru
        teslimat 收货 发货 配送 お届け先 配送先 納品先""",
    Concept.ADDRESS_LINE: "line1 line2 line3 zeile1 ligne1 línea1 linha1",
    Concept.NAME: """
        name nm displayname legalname kana namen naam nom raisonsociale nombre razónsocial nome
        razãosocial ragionesociale nazwa ad adı isim ismi unvan unvanı jméno název namn имя
        наименование 名称 名字 名前 名 이름 명""",
    Concept.ID: "id identity identifier uuid guid account taxid nif cnpj nip",
    Concept.NUMBER: "number no nr num nummer número numer numarası номер 号码 编号 号 番号 번호",
    Concept.DESCRIPTION: """
        description desc descr content manifest list bezeichnung beschreibung omschrijving
        beschrijving désignation libellé nature descripción descrição descrizione opis açıklama
        açıklaması tanımı описание 描述 明细 清单 説明 明細 内容""",
    Concept.RECEIVED: """
        received accepted collected delivered acknowledged quittiert angenommen empfangen
        entgegengenommen ontvangen aangenomen reçu réceptionné recibido recebido ricevuto ritirato
        odebrane odebrano""",
    Concept.BY: "by von durch door par por przez",
    Concept.BILLABLE: """
        cod invoice invoiced freight shipping linehaul haulage detention demurrage toll payment
        paid due billing billed payable refund tax insured insurance declared customs claim
        accessorial lumper agreed quoted quote contract buy sell penalty cash
        fracht rechnung rechnungs nachnahme zoll maut versicherungs vracht factuur rembours
        facture fret déclarée assurée remboursement péage flete factura declarado asegurado
        reembolso peaje frete fatura notafiscal nf pedágio seguro fattura nolo dichiarato
        contrassegno faktury frachtu pobrania navlun sigorta 声明 保价 申报 申告""",
    Concept.SERVICE: "fuel waiting service handling storage extra additional transport liftgate",
    Concept.CHARGE: "charge",
    Concept.RATE: "rate satz",
    Concept.AMOUNT: "amount amt total sum summe gesamt totaal totale toplam 合计 合計",
    Concept.VALUE: "value val wert waarde valeur valor valore wartość değer değeri 价值 值 値",
    Concept.CURRENCY: "dollar euro cent rmb",
    Concept.PALLET: """
        pallet plt palette paletten palet pale palete paleta bancali emission class norm norma
        norme standard engine""",
    Concept.METADATA: """
        status state flag kind category method mode source format version quality score confidence
        accuracy check validation verification match result reason error issue count attempts
        retries at time timestamp date day hour minute second duration timezone window ref reference
        key subject template provider channel model os level term policy preference requirement
        rating
        index sequence seq hash length language family city town country region province county
        district zone
        art typ anzahl prüfung grund zeit datum minuten stunden referenz ort stadt land quelle
        soort aantal tijd reden referentie plaats ville pays ciudad provincia cidade país città
        miasto kraj tipi türü durumu sayısı saati tarihi kodu il ilçe şehir
        状态 类型 方式 次数 数量 时间 日期 来源 原因 结果 代码 城市 省 市 状態 種別 区分 回数 数
        時間
        時刻 日時 有無 済 確認 コード 都道府県""",
    Concept.LEADING_METADATA: """
        has is requires needs type code statut état motif heure nb tipo estado motivo fecha hora
        tiempo tempo código codice stato cantidad quantidade qtd referencia rodzaj liczba ilość kod
        czas powód 是否 已""",
    Concept.UNIT: """
        kg lb ton tonne km mile meter metre kwh min sec ms percent pct ratio liter litre weight
        volume distance temperature sent valid known found""",
    Concept.PER: "per pro je",
    Concept.STOP_WORD: """
        of the de du des del della di do da dos das la le van der info information data detail end
        lines dane profile primary main company party 的 の 信息 情報""",
    Concept.OTHER: """
        ipaddress ipaddr ipvaddress macaddress macaddr webaddress networkaddress hostaddress
        serveraddress memoryaddress busaddress deviceaddress sensoraddress gatewayaddress
        modbusaddress bluetoothaddress bleaddress binaddress ipadresse macadresse adresseip
        adressemac ipadres macadres adresip direcciónip direcciónviento direccióndelviento
        direcciónmarcha endereçoip indirizzoip ip地址 mac地址 costcenter costcentre profitcenter
        kostenstelle kostenträger kostenplaats centredecoût centrecoût centrodecoste centrocoste
        centrodecosto centrocosto centrodecusto centrocusto centrodicosto 成本中心 料金所
        fuelcard fuelcardnumber simcard stateofcharge batterycharge batterycharges zipfile ziptie
        claimrate refundrate chargetotale streetturn streetview streetside devicedriver gpsreceiver
        doorcontact digitalsignature
        firstmile lastmile unit sale order file line to from work cellid""",
}

COMPOUND_HEADS = """
    adresse anschrift adres address preis prijs kosten betrag bedrag gebühr gebühren zuschlag
    toeslag tarief entgelt telefon telefoon empfänger"""
"""Words that give their concept to any compound that they end: `Entladeadresse`."""

LABEL_KEYS = """
    name key field fieldname field_name label attribute property type code qualifier id k role
    partyrole party_role partytype party_type feld schlüssel
    bezeichnung naam sleutel veld nom clé champ libellé nombre clave campo nome chave chiave tipo
    nazwa klucz pole ad anahtar alan 名称 字段 键 名前 項目 項目名 キー"""
VALUE_KEYS = """
    value values val v fieldvalue stringvalue text content data wert waarde valeur valor valore
    wartość değer 值 値 内容"""
"""In `{"name": "customerName", "value": …}`, the label key's value names the value key's."""

PLACEHOLDERS = """
    y n yes no true false ok nok none null na n/a unknown pending verified unverified valid invalid
    confirmed missing sent failed present absent required optional redacted masked hidden withheld
    removed included waived prepaid collect paid unpaid unchanged same captured obtained refused
    closed open enabled disabled reception warehouse mailroom security sms email phone
    ja nein nee oui non si sí sim não tak nie evet hayır 是 否 无 有 なし あり"""
"""Values that hold no data of the kind that their key names."""
